CREATE TABLE every (
  id bigint unsigned NOT NULL AUTO_INCREMENT PRIMARY KEY,
  flag tinyint(1), tiny tinyint, small smallint unsigned, medium mediumint, padded int(5) zerofill,
  big bigint, huge bigint unsigned, exact decimal(65,30), price decimal(7,2) unsigned,
  single float, twice double, rounded float(10,2), rounded_twice double(16,5),
  one_bit bit(1), bits bit(12), all_bits bit(64), yr year,
  day date, span time(2), wall datetime(6), instant timestamp(3) NULL,
  code char(4), name varchar(20) COLLATE utf8mb4_unicode_ci, western varchar(9) CHARACTER SET latin1,
  wide text CHARACTER SET utf16, chinese tinytext CHARACTER SET gbk, story longtext,
  hash binary(4), bytes varbinary(9), picture mediumblob,
  size enum('small', '2', '1', 'it''s', 'a\\b', 'é'), tags set('a', 'b c', 'D'),
  document json, place point, shape geometry
) CHARACTER SET utf8mb4;
-- rows
SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';
INSERT INTO every () VALUES ();
INSERT INTO every VALUES (
  NULL, 5, -128, 65535, -1, 42, -9223372036854775808, 18446744073709551615,
  '-99999999999999999999999999999999999.999999999999999999999999999999', 99999.99,
  1.2345678, 0.30000000000000004e0, 99999999.99, -12345678901.12345, 1, 4095, 18446744073709551615, 2155,
  '9999-12-31', '23:59:59.99', '1000-01-01 00:00:00.000001', '2038-01-19 03:14:07.999',
  ' a', 'Ab 😀 ', '€é', '😀\\\'', '中文', 'line\nline\t"\\N', x'00275c00', x'ff00', x'c328',
  '1', 'a,D', '{"b": [1, 1.5, null, "é\\"\\\\u0000"], "a": 18446744073709551615}',
  POINT(1.5, -2), ST_GeomFromText('LINESTRING(0 0, 1 1)', 3857)
), (
  NULL, 0, 127, 0, 8388607, 0, 0, 0, 0, 0, -3.4e38, 5e-324, 0.1, 0.00001, 0, 0, 0, 0,
  '0001-01-01', '00:00:00', '9999-12-31 23:59:59.999999', '1970-01-01 00:00:01',
  '', '', '', '', '', 'NULL', '', '', '', 'a\\b', '', '"text"', POINT(0, 0), ST_GeomFromText('POLYGON((0 0, 1 1, 1 0, 0 0))')
);
-- odd rows
INSERT INTO every (day, span, wall, instant, name, document, size) VALUES
  ('0000-00-00', '-838:59:59', '0000-00-00 00:00:00', '0000-00-00 00:00:00', 'a\0b', '["\\u0000"]', 'no label'),
  ('2024-00-15', '-00:00:01.25', '2024-02-31 01:02:03.5', NULL, NULL, '[9.204938554384977, 0.30000000000000004, -122.41941550000001]', 'é'),
  ('0000-01-01', '100:00:00', NULL, NULL, NULL, NULL, 'it''s');
