-- MariaDB computes the column for the binlog before it numbers the row.
-- on: mariadb
CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT) AUTO_INCREMENT = 1000
ALTER TABLE t ADD digits INT AS (LENGTH(id)) VIRTUAL
-- run
INSERT INTO t (v) VALUES (1), (2)
UPDATE t SET v = 3 WHERE v = 2
