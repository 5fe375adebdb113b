-- A row that must be read again gets another key first, after the column that it lacked is gone.
CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL DEFAULT '2020-01-01 00:00:00', v INT)
-- run
SET binlog_row_image = MINIMAL
INSERT INTO t (id) VALUES (3)
ALTER TABLE t DROP at
UPDATE t SET id = 4
