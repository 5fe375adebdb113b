-- The source's collation ignores case and trailing spaces, and the replicas' do not.
CREATE TABLE tags (tag VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY)
CREATE TABLE posts (id INT PRIMARY KEY, tag VARCHAR(9) COLLATE utf8mb4_general_ci, FOREIGN KEY (tag) REFERENCES tags (tag) ON DELETE CASCADE ON UPDATE CASCADE)
CREATE TABLE likes (id INT PRIMARY KEY, post INT, FOREIGN KEY (post) REFERENCES posts (id) ON DELETE CASCADE)
INSERT INTO tags VALUES ('sql'),('tea'),('go')
INSERT INTO posts VALUES (1,'sql'),(2,'SQL'),(3,'sql '),(4,'Tea'),(5,'go')
INSERT INTO likes SELECT id, id FROM posts
-- run
-- in place
DELETE FROM tags WHERE tag = 'sql'
-- run
UPDATE tags SET tag = 'TEA' WHERE tag = 'tea'
