-- The value that fills a column depends on the session, and on the column's type and character set.
CREATE TABLE shifts (id INT PRIMARY KEY)
INSERT INTO shifts VALUES (1)
-- run
-- in place
SET time_zone = '-03:30'
ALTER TABLE shifts ADD begins TIMESTAMP NOT NULL DEFAULT '2030-06-01 08:00:00'
ALTER TABLE shifts ADD rounded INT DEFAULT 2.5, ADD cents DECIMAL(5,2) DEFAULT 1.005, ADD padded CHAR(6) DEFAULT 'a  ', ADD quoted INT DEFAULT '12'
ALTER TABLE shifts ADD short_year YEAR DEFAULT 69, ADD short_time TIME DEFAULT 1130, ADD cut DATETIME DEFAULT '2030-01-01 00:00:00.7'
ALTER TABLE shifts ADD other_case ENUM('Day','Night') DEFAULT 'night', ADD other_order SET('x','y') DEFAULT 'y,x'
ALTER TABLE shifts ADD raw VARCHAR(4) CHARACTER SET latin1 DEFAULT x'E9', ADD number VARCHAR(9) DEFAULT 1.50
SET sql_mode = 'NO_BACKSLASH_ESCAPES'
ALTER TABLE shifts ADD path VARCHAR(9) DEFAULT 'c:\new'
ALTER TABLE shifts ADD day DATE NOT NULL, ADD moment DATETIME NOT NULL, ADD owed TIME(2) DEFAULT '-100:00:01.5', ADD western CHAR(2) CHARACTER SET latin1 DEFAULT 'ü'
