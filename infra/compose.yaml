# A shared installation on one host: see docs/deployment.md. Every secret comes from the environment or infra/.env.
name: policyline

x-quiet: &quiet
  DO_NOT_TRACK: "1"
  AWS_EC2_METADATA_DISABLED: "true"
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"
  PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"

# Both drivers read these, so no URL or command line holds the password.
x-database: &database
  PGHOST: postgres
  PGPORT: "5432"
  PGUSER: policyline
  PGPASSWORD: ${POSTGRES_PASSWORD:?}

x-storage: &storage
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_ACCESS_KEY_ID: policyline
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}

x-cluster: &cluster
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_TOKEN:?}

x-policyline: &policyline
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-patience: &patience {interval: 5s, timeout: 5s, retries: 5, start_period: 3m}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: policyline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    networks: [database]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      # The master, volume and filer ports take no password, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.port=9333
      - -volume.port=8080
      - -filer.port=8888
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *storage
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      <<: *patience
      test: [CMD, curl, -fsS, "http://127.0.0.1:8333/healthz"]

  prefect:
    <<: *policyline
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      <<: [*quiet, *database]
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://policyline@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/policyline/ui
      # The automations that resume crashed runs call the server's own API.
      PREFECT_API_URL: http://127.0.0.1:4200/api
      PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?}
    ports: ["127.0.0.1:4200:4200"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, curl, -fsS, "http://127.0.0.1:4200/api/health"]

  mlflow:
    <<: *policyline
    command:
      - sh
      - -c
      - >-
        ensure-bucket artifacts && exec mlflow server --app-name=basic-auth --host=0.0.0.0 --port=5000 --workers=1
        --backend-store-uri=postgresql+psycopg2:///mlflow --artifacts-destination=s3://artifacts
    environment:
      <<: [*quiet, *database, *storage]
      MLFLOW_AUTH_CONFIG_PATH: /opt/policyline/infra/mlflow-auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      # Otherwise MLflow's assistant runs a local reader's tools on the server itself.
      MLFLOW_ENABLE_ASSISTANT_SANDBOX: "true"
    ports: ["127.0.0.1:5000:5000"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, curl, -fsS, "http://127.0.0.1:5000/health"]

  ray-head:
    <<: *policyline
    command: [ray, start, --block, --head, --port=6379, --num-cpus=0, --include-dashboard=false]
    environment:
      <<: [*quiet, *cluster, *storage]
    shm_size: 2gb
    healthcheck:
      <<: *patience
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/6379"]

  ray-worker:
    <<: *policyline
    command: [sh, -c, "exec ray start --block --address=ray-head:6379"]
    environment:
      <<: [*quiet, *cluster, *storage]
    shm_size: 2gb
    depends_on:
      ray-head: {condition: service_healthy}

  worker:
    <<: *policyline
    # A run must start on a Ray node, so this is one too. If either process ends, the container restarts.
    command:
      - bash
      - -c
      - >-
        ray start --block --address=ray-head:6379 --num-cpus=0 &
        prefect worker start --pool=policyline --type=process --install-policy=never &
        wait -n
    environment:
      <<: [*quiet, *cluster, *storage]
      RAY_ADDRESS: ray-head:6379
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?}
      POLICYLINE_MLFLOW_UI_URL: http://127.0.0.1:5000
      POLICYLINE_HOME: /home/policyline/state
    volumes: ["worker:/home/policyline/state"]
    shm_size: 2gb
    depends_on:
      prefect: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      ray-head: {condition: service_healthy}

networks:
  default: {}
  database: {internal: true}

volumes:
  postgres: {}
  s3: {}
  worker: {}
