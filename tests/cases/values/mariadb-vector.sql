-- MariaDB's VECTOR, which its binlog and its results show as VARBINARY. One table is older than the stream.
-- on: mariadb118
CREATE TABLE older (id INT PRIMARY KEY, v VECTOR(2) NOT NULL, VECTOR INDEX (v));
-- start
INSERT INTO older VALUES (1, VEC_FromText('[1e-30,3e18]'));
CREATE TABLE t (id INT PRIMARY KEY, v VECTOR(4) NOT NULL, wide VECTOR(64), b VARBINARY(16), s VARCHAR(8) CHARACTER SET latin1, VECTOR near (v) M=8 DISTANCE=cosine);
INSERT INTO t VALUES (1, VEC_FromText('[0.1,-2,0,9.75]'), REPEAT(VEC_FromText('[0.3]'), 64), VEC_FromText('[1,2,3,4]'), 'é'), (2, VEC_FromText('[1,0,0,0]'), NULL, NULL, 'x');
UPDATE t SET v = VEC_FromText('[4,3,2,1]') WHERE id = 2;
DROP INDEX near ON t;
CREATE VECTOR INDEX IF NOT EXISTS near ON t (v) M=4;
ALTER TABLE t DROP KEY near, ADD w VECTOR(1) NOT NULL DEFAULT x'0000803f' FIRST, ADD VECTOR KEY (w);
ALTER TABLE t MODIFY b VECTOR(4), MODIFY wide VARBINARY(256);
UPDATE t SET s = 'y';
CREATE TABLE made AS SELECT id, v FROM t;
DELETE FROM t WHERE id = 2;
