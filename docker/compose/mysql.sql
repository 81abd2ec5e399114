CREATE TABLE posts (id int AUTO_INCREMENT PRIMARY KEY, title varchar(200) NOT NULL, body text);
INSERT INTO posts (title, body) VALUES ('Hello', 'Change this row, and search for it.');
