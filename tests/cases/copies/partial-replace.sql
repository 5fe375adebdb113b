-- REPLACE resets the columns that it omits. The server may log it as an update whose image lacks them.
CREATE TABLE minimal (id INT PRIMARY KEY, a INT, b INT DEFAULT 4, note TEXT)
CREATE TABLE noblob LIKE minimal
INSERT INTO minimal VALUES (1,1,1,'old'),(2,2,2,'kept')
INSERT INTO noblob SELECT * FROM minimal
-- run
-- in place
SET binlog_row_image = MINIMAL
REPLACE INTO minimal (id, a) VALUES (1,9),(3,9)
SET binlog_row_image = NOBLOB
REPLACE INTO noblob (id, a) VALUES (1,9),(3,9)
