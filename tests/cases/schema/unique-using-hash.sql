-- MariaDB gives each UNIQUE ... USING HASH key a hidden column, however short the key is.
-- on: mariadb
CREATE TABLE older (a INT NOT NULL, b INT, UNIQUE (a) USING HASH, UNIQUE USING HASH (b)) ENGINE=MyISAM;
-- start
INSERT INTO older VALUES (1, 2);
CREATE TABLE t (at TIMESTAMP NULL, UNIQUE KEY (at) USING HASH);
INSERT INTO t VALUES ('2001-01-01 10:20:30');
CREATE TABLE copy LIKE t;
INSERT INTO copy SELECT * FROM t;
RENAME TABLE t TO u;
UPDATE u SET at = '2002-01-01 10:20:30';
-- An ALTER with nothing to do keeps the hash. Any other makes it an ordinary key.
ALTER TABLE u ALGORITHM=COPY;
ALTER TABLE u ADD IF NOT EXISTS at INT, DROP KEY IF EXISTS nothing, DROP IF EXISTS nothing;
CREATE INDEX IF NOT EXISTS at ON u (at);
UPDATE u SET at = '2003-01-01 10:20:30';
ALTER TABLE u ADD n BIGINT UNSIGNED;
UPDATE u SET n = 2;
CREATE UNIQUE INDEX again USING HASH ON u (n);
UPDATE u SET n = 3;
OPTIMIZE TABLE u;
UPDATE u SET n = 4;
ALTER TABLE u ADD UNIQUE (at, n) USING HASH, ADD SYSTEM VERSIONING;
UPDATE u SET n = 5;
-- A clause whose condition is not met still makes it an ordinary key if it has FIRST or AFTER, or is a CHANGE.
CREATE TABLE h (a INT NOT NULL, b INT, UNIQUE (a) USING HASH);
CREATE TABLE placed LIKE h;
CREATE TABLE changed LIKE h;
ALTER TABLE h ALTER COLUMN IF EXISTS nothing SET DEFAULT 1;
ALTER TABLE h DROP IF EXISTS nothing, MODIFY IF EXISTS nothing INT, ALGORITHM=COPY;
ALTER TABLE placed ADD IF NOT EXISTS b INT AFTER a;
ALTER TABLE changed CHANGE IF EXISTS nothing nothing INT;
INSERT INTO h VALUES (1, 2);
INSERT INTO placed VALUES (1, 2);
INSERT INTO changed VALUES (1, 2);
-- A MEMORY table needs no hidden column, until it changes its engine.
CREATE TABLE m (a INT NOT NULL, b INT NOT NULL, UNIQUE (a) USING HASH, UNIQUE (b)) ENGINE=MEMORY;
INSERT INTO m VALUES (1, 2);
ALTER TABLE m ADD c INT;
ALTER TABLE m ENGINE=InnoDB;
UPDATE m SET c = 3;
-- With the tables gone, the server cannot describe them in place of the catalog.
DROP TABLE copy, u, h, placed, changed, m;
