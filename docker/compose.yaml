# A try-out on one machine: docker compose -f docker/compose.yaml up --build
# Its passwords are no secrets, so every port is on loopback.
name: rowtide

services:
  rowtide:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [run, /etc/rowtide/pipelines.toml, --listen, "0.0.0.0:8081", --listen-auth, none]
    environment:
      POSTGRES: postgres://postgres:rowtide@postgres
      MYSQL: mysql://root:rowtide@mysql
      MONGODB: mongodb://mongodb
      KAFKA: kafka://kafka:19092
      SEARCH: opensearch://search:9200
    volumes: ["./compose/pipelines.toml:/etc/rowtide/pipelines.toml:ro"]
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      postgres: {condition: service_healthy}
      mysql: {condition: service_healthy}
      mongodb: {condition: service_healthy}
      kafka: {condition: service_healthy}
      search: {condition: service_healthy}

  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=20GB]
    environment: {POSTGRES_DB: shop, POSTGRES_PASSWORD: rowtide}
    volumes:
      - ../examples/shop/postgres.sql:/docker-entrypoint-initdb.d/1-shop.sql:ro
      - ./compose/postgres.sql:/docker-entrypoint-initdb.d/2-replica.sql:ro
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # Over TCP, since the server that runs the scripts listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      <<: &patiently {interval: 3s, retries: 60}

  mysql:
    image: mysql:8.4
    environment: {MYSQL_DATABASE: blog, MYSQL_ROOT_PASSWORD: rowtide}
    volumes: ["./compose/mysql.sql:/docker-entrypoint-initdb.d/blog.sql:ro"]
    ports: ["127.0.0.1:3306:3306"]
    healthcheck:
      test: [CMD, mysqladmin, ping, --host, 127.0.0.1]
      <<: *patiently

  mongodb:
    image: mongo:8.0
    command: [mongod, --replSet, rowtide, --bind_ip_all]
    ports: ["127.0.0.1:27017:27017"]
    healthcheck:
      # Change streams need a replica set, so the first look starts one.
      test:
        - CMD
        - mongosh
        - --eval
        - >-
          if (!db.hello().setName) rs.initiate({_id: "rowtide", members: [{_id: 0, host: "mongodb:27017"}]});
          db.getSiblingDB("app").visits.updateOne({_id: 1}, {$$inc: {count: 1}}, {upsert: true})
      <<: *patiently

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: OUTSIDE://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: OUTSIDE://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      <<: *patiently
      interval: 15s

  search:
    image: opensearchproject/opensearch:3
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms512m -Xmx512m
    ports: ["127.0.0.1:9200:9200"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://localhost:9200/_cluster/health"]
      <<: *patiently

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/rowtide.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/rowtide.json:/etc/grafana/rowtide.json:ro
    ports: ["127.0.0.1:3000:3000"]
