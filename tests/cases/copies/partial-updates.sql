-- An update keeps the columns that its image lacks, also when it moves the row.
CREATE TABLE posts (id INT PRIMARY KEY, likes INT, title VARCHAR(9), body BLOB)
INSERT INTO posts VALUES (1,0,'first','aa'),(2,0,'second','bb'),(3,0,NULL,'cc')
-- run
-- in place
SET binlog_row_image = NOBLOB
UPDATE posts SET likes = 1 WHERE id < 3
UPDATE posts SET id = 20 WHERE id = 2
SET binlog_row_image = MINIMAL
UPDATE posts SET id = 2, title = NULL WHERE id = 1
DELETE FROM posts WHERE id = 3
