-- A parent, and a table in the middle of a chain, are not captured.
-- not captured: owners shelves
CREATE TABLE owners (id INT PRIMARY KEY)
CREATE TABLE rooms (id INT PRIMARY KEY, owner INT, FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE ON UPDATE CASCADE)
CREATE TABLE shelves (id INT PRIMARY KEY, room INT, FOREIGN KEY (room) REFERENCES rooms (id) ON DELETE CASCADE)
CREATE TABLE books (id INT PRIMARY KEY, shelf INT, FOREIGN KEY (shelf) REFERENCES shelves (id) ON DELETE CASCADE)
INSERT INTO owners VALUES (1),(2),(3)
INSERT INTO rooms SELECT id, id FROM owners
INSERT INTO shelves SELECT id, id FROM owners
INSERT INTO books SELECT id, id FROM owners
-- run
-- in place
DELETE FROM owners WHERE id = 1
-- run
DELETE FROM rooms WHERE id = 2
-- run
UPDATE owners SET id = 4 WHERE id = 3
