-- MariaDB logs these as updates that omit the key, although they reset it or other columns to their defaults.
-- on: mariadb
CREATE TABLE t (id INT NOT NULL DEFAULT 9 PRIMARY KEY, code INT, v INT DEFAULT 0, UNIQUE (code))
CREATE TABLE plain (id INT NOT NULL DEFAULT 9 PRIMARY KEY, code INT, v INT DEFAULT 0)
INSERT INTO t VALUES (1, 10, 5), (2, 20, 5)
INSERT INTO plain VALUES (9, 10, 5)
-- run
SET binlog_row_image = MINIMAL
REPLACE INTO t (code) VALUES (10)
REPLACE INTO plain (code) VALUES (11)
CREATE TABLE keyless (code INT, v INT DEFAULT 0, UNIQUE (code))
INSERT INTO keyless VALUES (10, 5)
-- run
REPLACE INTO keyless (code) VALUES (10)
