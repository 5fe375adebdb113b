-- MariaDB marks CREATE OR REPLACE as if it had used a temporary table. The later DDL leaves only the catalog to ask.
-- on: mariadb
CREATE TABLE model (id INT PRIMARY KEY, a INT UNSIGNED);
CREATE TABLE t (x INT);
CREATE OR REPLACE TABLE t LIKE model;
INSERT INTO t VALUES (1, 4000000000);
DROP TABLE t, model;
