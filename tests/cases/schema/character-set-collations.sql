-- From 11.2, MariaDB logs character_set_collations with each statement that names a character set and no collation.
-- on: mariadb118
CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(8)) CHARSET=utf8mb4;
INSERT INTO t VALUES (1, '😀');
SET character_set_collations = 'latin1=latin1_bin,utf8mb4=utf8mb4_0900_ai_ci', NAMES latin1, sql_mode = 'ANSI_QUOTES';
ALTER TABLE "t" ADD "w" CHAR(3) CHARSET latin1, ADD x TEXT CHARSET utf16 COLLATE uca1400_as_cs;
SET NAMES utf8mb4 COLLATE utf8mb4_general1400_as_ci;
ALTER TABLE t ADD y CHAR(3) COLLATE utf8mb3_general1400_as_ci;
INSERT INTO t VALUES (2, 'a', 'é', '名', 'ж');
-- The two phases of an ALTER are marked after that variable.
SET binlog_alter_two_phase = ON;
ALTER TABLE t ADD z VARCHAR(4) CHARSET cp1251 FIRST;
INSERT INTO t (id, v, z) VALUES (3, 'a', 'ж');
! ALTER TABLE t MODIFY v VARCHAR(8) CHARSET utf32, ADD UNIQUE (v);
UPDATE t SET v = 'é';
