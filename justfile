# List the tasks
default:
    @just --list

# Form, back up and restore a cluster, and undo a deletion
demo *args:
    cargo xtask demo {{args}}

# Run every check and test
test:
    cargo xtask test

# Format, then lint
lint:
    cargo fmt --all
    cargo xtask lint

# Run the tests that need neither root nor Kubernetes
unit *args:
    cargo test --workspace {{args}}

# Run the end-to-end tests, leaving the testbed up
e2e *args:
    cargo xtask e2e {{args}}

# Inject seeded faults into clusters on the testbed
chaos seed="1" minutes="10":
    cargo xtask chaos --seed {{seed}} --minutes {{minutes}}

# Measure against the stock tools
bench *args:
    cargo xtask bench {{args}}

# Rewrite deploy/crds, deploy/crds.yaml, deploy/operator.yaml and docs/api.md
generate:
    cargo xtask generate

# Start the testbed
up:
    cargo xtask testbed up

# Stop the testbed and remove its state
down:
    cargo xtask testbed down

# Run kubectl on the testbed
[positional-arguments]
kubectl *args:
    @cargo xtask testbed exec kubectl "$@"

# Make a release for this machine in target/dist
dist *args:
    cargo xtask dist {{args}}

# Build the container image
image name="localhost/etcd-operator:0.2.0" engine="docker":
    {{engine}} build --file Containerfile --tag {{name}} .
