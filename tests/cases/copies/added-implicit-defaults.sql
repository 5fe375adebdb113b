-- A new NOT NULL column with no default gets its type's zero, and the table is not read again.
CREATE TABLE accounts (id INT PRIMARY KEY)
INSERT INTO accounts VALUES (1),(2)
-- run
-- in place
-- no snapshot
ALTER TABLE accounts ADD (whole INT NOT NULL, price DECIMAL(6,2) NOT NULL, single FLOAT NOT NULL, ratio DOUBLE NOT NULL, bits BIT(9) NOT NULL, since YEAR NOT NULL, span TIME(1) NOT NULL, code CHAR(3) NOT NULL, phrase VARCHAR(9) NOT NULL, body TEXT NOT NULL, fixed BINARY(2) NOT NULL, bytes VARBINARY(4) NOT NULL, image BLOB NOT NULL, size ENUM('s','m') NOT NULL, tags SET('a','b') NOT NULL)
