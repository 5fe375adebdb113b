-- Tables are emptied, swapped, dropped and made again, and one gets another key.
CREATE TABLE east (id INT PRIMARY KEY, code CHAR(2) NOT NULL)
CREATE TABLE west (id INT PRIMARY KEY, miles INT)
CREATE TABLE north (id INT PRIMARY KEY)
CREATE TABLE south (id INT PRIMARY KEY)
INSERT INTO east VALUES (1,'NY'),(2,'MA')
INSERT INTO west VALUES (1,300)
INSERT INTO north VALUES (1),(2)
INSERT INTO south VALUES (1)
-- run
RENAME TABLE east TO spare, west TO east, spare TO west
ALTER TABLE west DROP PRIMARY KEY, ADD PRIMARY KEY (code)
UPDATE west SET id = 1
TRUNCATE north
INSERT INTO north VALUES (2),(3)
DROP TABLE south
-- run
CREATE TABLE south (name VARCHAR(9) PRIMARY KEY)
INSERT INTO south VALUES ('new')
DROP TABLE north
