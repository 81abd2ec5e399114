BEGIN TRANSACTION;
CREATE TABLE _rowtide_state (pipeline TEXT NOT NULL, name TEXT NOT NULL, value TEXT, PRIMARY KEY (pipeline, name));
INSERT INTO "_rowtide_state" VALUES('sample','owner','"ad0c6a3717dfd394.f0c44c44cad56b17"');
INSERT INTO "_rowtide_state" VALUES('sample','entry.pipeline','{"format":1,"source":{"label":"shop","id":"sqlite:/data/shop.db"},"settings":{"mode":"incrementing"},"consent":false}');
INSERT INTO "_rowtide_state" VALUES('sample','table.[null,"orders"]','{"place":{"schema":null,"table":"orders"},"source":{"db":"shop","schema":null,"table":"orders"},"topic":"shop.orders","key":["id"],"id":"orders","like":true,"made":true,"finished":true,"columns":[{"name":"id","names":["id"],"renamed_ms":0,"id":3208210256,"native":"INTEGER","our_type":"INTEGER","chosen":null},{"name":"note","names":["note"],"renamed_ms":0,"id":3485334036,"native":"TEXT","our_type":"TEXT","chosen":null}],"own_key":["id"],"built":[{"slot":"numbering 3208210256","version":"","name":"","columns":["id"],"kind":"auto_increment","native":null,"refers_to":null}],"declined":[]}');
INSERT INTO "_rowtide_state" VALUES('sample','entry.source.cursor.[null,"orders"]','{"cursor":"sqlite:/data/shop.db// ORDER BY `id`","mark":[{"number":"2"}],"early":{"digests":[],"columns":[],"until":null},"strays":{"null":0,"future":0,"unlike":0},"future":null,"lowest":{"number":"1"},"highest":{"number":"2"},"is_chosen":false,"spares_copy":false,"reached":{"table":{"db":"shop","schema":null,"table":"orders"},"micros":null,"is_utc":false,"number":2,"is_amid":false}}');
INSERT INTO "_rowtide_state" VALUES('sample','entry.source.polling','{"format":1,"first_start":1799072930004508}');
INSERT INTO "_rowtide_state" VALUES('sample','entry.stream','{"position":{"log":6,"ordinal":0},"request":0}');
INSERT INTO "_rowtide_state" VALUES('sample','entry.table.1','{"name":{"db":"shop","schema":null,"table":"orders"},"standing":"captured","facts":{"server":"sqlite:/data/shop.db","id":"","stamp":"10404057/1","from":"main.`orders`","numbering":"","columns":[{"id":3208210256,"name":"id","type":"INTEGER"},{"id":3485334036,"name":"note","type":"TEXT"}],"key":[3208210256],"former_names":[]},"cohort":1,"copy":null}');
CREATE TABLE "orders" (
  "id" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
  "note" TEXT
);
INSERT INTO "orders" VALUES(1,'a');
INSERT INTO "orders" VALUES(2,'b');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('orders',2);
COMMIT;
