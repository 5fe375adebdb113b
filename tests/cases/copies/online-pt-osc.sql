-- Triggers keep the new table current. Its unique index makes the copy drop a row.
CREATE TABLE members (id INT PRIMARY KEY, email VARCHAR(20))
INSERT INTO members VALUES (1,'a@example.com'),(2,'a@example.com'),(3,'b@example.com')
-- run
-- copy: CREATE VIEW {mailing} AS SELECT id FROM {members}
CREATE TABLE _members_new (id INT PRIMARY KEY, email VARCHAR(20))
ALTER TABLE _members_new ADD UNIQUE (email)
CREATE TRIGGER pt_osc_members_ins AFTER INSERT ON members FOR EACH ROW REPLACE INTO _members_new VALUES (NEW.id, NEW.email)
INSERT INTO members VALUES (4,'c@example.com')
INSERT IGNORE INTO _members_new SELECT * FROM members ORDER BY id
RENAME TABLE members TO _members_old, _members_new TO members
DROP TABLE _members_old
-- run
-- expect: SELECT id FROM {mailing} ORDER BY id => 1 3 4
