-- The comparison in the generated column gives another result under the new collation.
CREATE TABLE modified (id INT PRIMARY KEY, word VARCHAR(9) COLLATE utf8mb4_general_ci, is_yes INT AS (word = 'yes') VIRTUAL)
CREATE TABLE converted (id INT PRIMARY KEY, word VARCHAR(9), is_yes INT AS (word = 'yes') STORED) COLLATE utf8mb4_general_ci
INSERT INTO modified (id, word) VALUES (1,'YES'),(2,'yes')
INSERT INTO converted (id, word) VALUES (1,'YES'),(2,'yes')
-- run
-- in place
ALTER TABLE modified MODIFY word VARCHAR(9) COLLATE utf8mb4_bin
ALTER TABLE converted CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin
