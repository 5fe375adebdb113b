-- A new column gets its constant default, and the table is not read again.
CREATE TABLE accounts (id INT PRIMARY KEY)
INSERT INTO accounts VALUES (1),(2)
-- run
-- in place
-- no snapshot
ALTER TABLE accounts ADD (tiny TINYINT NOT NULL DEFAULT -3, flag BOOLEAN NOT NULL DEFAULT FALSE, huge BIGINT UNSIGNED DEFAULT 18446744073709551615, price DECIMAL(6,2) DEFAULT 1.5, single FLOAT DEFAULT 0.1, ratio DOUBLE NOT NULL DEFAULT 0, bit1 BIT DEFAULT b'0', bits BIT(12) DEFAULT b'101', since YEAR DEFAULT 2030, day DATE DEFAULT '2030-02-28', span TIME(2) DEFAULT '10:00:01.5', moment DATETIME(3) DEFAULT '2030-02-28 01:02:03', code CHAR(3) DEFAULT '', phrase VARCHAR(20) DEFAULT 'o''clock é', western VARCHAR(5) CHARACTER SET latin1 DEFAULT 'u', fixed BINARY(3) DEFAULT 'a', bytes VARBINARY(4) DEFAULT x'00FF', size ENUM('s','m') NOT NULL DEFAULT 'm', tags SET('a','b','c') DEFAULT 'a,c', nothing INT DEFAULT NULL)
INSERT INTO accounts (id) VALUES (3)
