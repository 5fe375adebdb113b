-- Only the server knows these defaults, and a table without a key cannot be read again by key.
CREATE TABLE keyed (id INT AUTO_INCREMENT PRIMARY KEY, n INT, made TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6), touched DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6), next INT DEFAULT (n + 1), token CHAR(36) DEFAULT (UUID()), note TEXT DEFAULT ('none'), document JSON DEFAULT (JSON_ARRAY(n)))
CREATE TABLE keyless (n INT, made TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6), touched DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6), next INT DEFAULT (n + 1), token CHAR(36) DEFAULT (UUID()), note TEXT DEFAULT ('none'), document JSON DEFAULT (JSON_ARRAY(n)))
-- run
-- in place
SET binlog_row_image = MINIMAL
INSERT INTO keyed (n) VALUES (1),(2),(3)
INSERT INTO keyless (n) VALUES (1),(2),(2)
UPDATE keyed SET id = 9 WHERE n = 1
DELETE FROM keyed WHERE n = 2
DELETE FROM keyless WHERE n = 1
-- run
SET binlog_row_image = NOBLOB
INSERT INTO keyed (n) VALUES (4)
INSERT INTO keyless (n) VALUES (4)
