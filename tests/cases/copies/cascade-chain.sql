-- A delete goes down a chain, and stops where a foreign key sets NULL.
CREATE TABLE teams (id INT PRIMARY KEY)
CREATE TABLE boards (id INT PRIMARY KEY, team INT, FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE)
CREATE TABLE cards (id INT PRIMARY KEY, board INT, FOREIGN KEY (board) REFERENCES boards (id) ON DELETE CASCADE)
CREATE TABLE links (id INT PRIMARY KEY, card INT, url VARCHAR(9), FOREIGN KEY (card) REFERENCES cards (id) ON DELETE SET NULL)
CREATE TABLE clicks (link INT, n INT, FOREIGN KEY (link) REFERENCES links (id) ON DELETE CASCADE)
INSERT INTO teams VALUES (1),(2),(3),(4)
INSERT INTO boards VALUES (11,1),(12,1),(21,2),(31,3),(90,NULL)
INSERT INTO cards VALUES (111,11),(112,11),(121,12),(211,21),(311,31),(901,90)
INSERT INTO links VALUES (1,111,'a'),(2,121,'b'),(3,211,'c'),(4,NULL,'d')
INSERT INTO clicks VALUES (1,0),(1,0),(3,0),(3,0),(4,0),(4,0)
-- run
-- in place
-- no snapshot
DELETE FROM teams WHERE id = 1
DELETE FROM teams WHERE id > 2
DELETE FROM links WHERE id = 3
-- run
-- expect: SELECT COUNT(*) FROM {links} WHERE card IS NULL => 3
