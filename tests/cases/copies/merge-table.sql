-- A row that is written through a MERGE table lands in one of its MyISAM tables.
CREATE TABLE spring (id INT PRIMARY KEY, hits INT) ENGINE = MyISAM
CREATE TABLE summer LIKE spring
CREATE TABLE seasons (id INT PRIMARY KEY, hits INT) ENGINE = MERGE UNION = (spring, summer) INSERT_METHOD = LAST
INSERT INTO spring VALUES (1,1)
-- run
INSERT INTO seasons VALUES (2,2)
UPDATE seasons SET hits = 5 WHERE id = 1
-- run
INSERT INTO spring VALUES (3,3)
