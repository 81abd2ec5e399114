CREATE TYPE mood AS ENUM ('sad', 'glad');

CREATE TABLE kinds (
    id bigint PRIMARY KEY,
    flag boolean, small smallint, whole integer, single real, double double precision,
    price numeric(12, 2), number numeric,
    word varchar(16), note text, mood mood, code uuid, doc jsonb, bytes bytea,
    day date, clock time, brief time(3), zoned timetz, wall timestamp, coarse timestamp(3),
    instant timestamptz, span interval,
    bits bit(10), spot point, address inet, page xml,
    numbers integer[], words text[], days date[], amounts numeric[],
    preset text DEFAULT 'x'
);

-- Every column but the first two is stored out of line.
CREATE TABLE large (
    id integer PRIMARY KEY, version integer,
    body text, doc jsonb, bytes bytea,
    words text[], numbers integer[], longs bigint[], codes uuid[], blobs bytea[], docs jsonb[]
);

CREATE SCHEMA audit;
CREATE TABLE audit.log (what text, size integer);
ALTER TABLE audit.log REPLICA IDENTITY FULL;

CREATE TABLE pairs (day date, name text, score integer NOT NULL, PRIMARY KEY (day, name));
