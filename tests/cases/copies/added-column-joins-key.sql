-- The old rows need the new column's value before it can be part of their key.
CREATE TABLE two_steps (id INT PRIMARY KEY, name VARCHAR(9))
CREATE TABLE one_step LIKE two_steps
CREATE TABLE computed LIKE two_steps
INSERT INTO two_steps VALUES (1,'a'),(2,'b')
INSERT INTO one_step SELECT * FROM two_steps
INSERT INTO computed SELECT * FROM two_steps
-- run
-- in place
ALTER TABLE two_steps ADD region CHAR(2) NOT NULL DEFAULT 'eu'
ALTER TABLE two_steps DROP PRIMARY KEY, ADD PRIMARY KEY (region, id)
ALTER TABLE one_step ADD region CHAR(2) NOT NULL DEFAULT 'eu', DROP PRIMARY KEY, ADD PRIMARY KEY (id, region)
ALTER TABLE computed ADD shard INT NOT NULL DEFAULT (id * 3)
ALTER TABLE computed DROP PRIMARY KEY, ADD PRIMARY KEY (shard)
INSERT INTO two_steps VALUES (1,'c','us')
UPDATE one_step SET name = 'd' WHERE id = 2
DELETE FROM computed WHERE shard = 3
