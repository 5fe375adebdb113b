-- The server trims the spaces at the end of a label, except in the character set `binary`.
CREATE TABLE grades (id INT PRIMARY KEY, one ENUM('b ','z') CHARACTER SET binary, several SET('b ','z') CHARACTER SET binary)
INSERT INTO grades VALUES (1,1,1)
-- run
INSERT INTO grades VALUES (2,1,3)
