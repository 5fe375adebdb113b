-- From 11.7, MariaDB renames a large transaction's cache into a binlog file, and pads its GTID event to fit.
-- on: mariadb118
-- metadata: default
CREATE TABLE t (id INT PRIMARY KEY, v TEXT);
SET GLOBAL binlog_large_commit_threshold = 10240;
INSERT INTO t SELECT seq, REPEAT('x', 9000) FROM seq_1_to_20;
-- run
UPDATE t SET v = REPEAT('y', 9000);
SET GLOBAL binlog_large_commit_threshold = DEFAULT;
DELETE FROM t WHERE id > 1;
