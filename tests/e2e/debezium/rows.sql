INSERT INTO kinds VALUES (
    :first + 1, true, -32768, 2147483647, 0.1, 1e300, -0.01, 12345678901234567890123456789.005,
    'é', E'a\tb\n"', 'glad', '0a1b2c3d-0000-4000-8000-00000000000f', '{"n": 9007199254740993}', '\x00ff',
    '1969-12-31', '23:59:59.999999', '01:02:03.004', '01:02:03+00', '1969-12-31 23:59:59.999999',
    '2024-02-29 13:05:00.25', '2024-02-29 13:05:00.000001+00', '01:02:03.000004',
    B'0000000101', '(1.5,-2)', '10.0.0.1/8', '<a/>',
    '{1,NULL}', '{"a,b",""}', '{2024-02-29}', '{1.05}'
);
INSERT INTO kinds (id, preset) VALUES (:first + 2, NULL);
INSERT INTO kinds (id, single, double, day, wall, coarse, instant) VALUES
    (:first + 3, 'NaN', 'Infinity', 'infinity', 'infinity', 'infinity', 'infinity'),
    (:first + 4, '-Infinity', 'NaN', '-infinity', '-infinity', '-infinity', '-infinity');

INSERT INTO large
SELECT :first + id, 0, string_agg(hash, ''), jsonb_agg(hash), decode(string_agg(hash, ''), 'hex'),
       array_agg(hash), array_agg(hashtext(hash)), array_agg(hashtextextended(hash, 0)),
       array_agg(hash::uuid), array_agg(decode(hash, 'hex')), array_agg(to_jsonb(hash))
FROM generate_series(1, 3) id, generate_series(1, 1000) part, md5(id || ':' || part) hash
GROUP BY id;

INSERT INTO audit.log VALUES ('twin', :first), ('twin', :first), (NULL, :first);
INSERT INTO pairs VALUES ('2024-01-01', 'a' || :first, 1), ('2024-01-01', 'b' || :first, 2);
