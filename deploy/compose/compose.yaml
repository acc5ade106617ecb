# WordPress and a worker application as tenants of one Kraal, with MariaDB.
#
#   export DB_PASSWORD=$(openssl rand -hex 16)
#   docker compose up
#
# Then open http://blog.localhost:8080 and http://worker.localhost:8080.

services:
  kraal:
    image: kraal
    build: { context: ../.., dockerfile: Containerfile }
    ports: ["127.0.0.1:8080:8080"]
    environment:
      DB_PASSWORD: ${DB_PASSWORD:?}
    volumes:
      - ./kraal.toml:/etc/kraal/kraal.toml:ro
      - ../../examples/worker:/srv/worker:ro
      - wordpress:/srv/wordpress
      - state:/var/lib/kraal
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    cpus: 2
    mem_limit: 2g
    stop_grace_period: 30s
    depends_on:
      database: { condition: service_healthy }
      unpack-wordpress: { condition: service_completed_successfully }

  # This service only copies WordPress's files out of its image, once.
  unpack-wordpress:
    image: docker.io/library/wordpress:fpm-alpine
    entrypoint: [sh, -c]
    command:
      - test -e wp-config.php || { cp -R /usr/src/wordpress/. . && cp wp-config-docker.php wp-config.php && chown -R 82:82 .; }
    volumes: ["wordpress:/var/www/html"]

  database:
    image: docker.io/library/mariadb:11
    environment:
      MARIADB_RANDOM_ROOT_PASSWORD: "1"
      MARIADB_DATABASE: wordpress
      MARIADB_USER: wordpress
      MARIADB_PASSWORD: ${DB_PASSWORD:?}
    volumes: ["database:/var/lib/mysql"]
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
      interval: 5s
      retries: 20

volumes:
  database:
  state:
  wordpress:
