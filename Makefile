# Needs only Python 3.11+, make and git. Everything else is installed into this folder.
PYTHON ?= python3
UV_VERSION := 0.13.15
UV := .tools/bin/uv
BIN := .venv/bin
# Most tests wait on a control plane, so more workers than cores pays.
JOBS ?= 3

.PHONY: help install demo test lint format crds
.PHONY: manifests wheel image test-alerts test-image test-versions

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv==$(UV_VERSION)

install: $(UV) ## Install planeguard and its development tools into .venv
	$(UV) sync --quiet --locked --inexact --extra sandbox --python .tools/bin/python

demo: install ## Watch planeguard work on a real local control plane
	$(BIN)/planeguard demo $(ARGS)

test: install ## Run the tests
	$(BIN)/pytest -n $(JOBS) --dist loadfile $(ARGS)

lint: install ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --explicit-package-bases hack
	$(BIN)/lint-imports

format: install ## Format the code
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

crds: install ## Generate crds/ from the models
	$(BIN)/python -m planeguard.api.crds crds

.PHONY: bench-election
bench-election: install ## Time leader election beside kube-controller-manager (about 6 minutes)
	$(BIN)/python benchmarks/election.py $(ARGS)

manifests: crds ## Generate manifests/, and the chart's CRDs, schema and dashboard
	$(BIN)/python -m hack.generate

wheel: $(UV) ## Build the wheel into dist/
	$(UV) build --quiet --wheel

IMAGE ?= localhost/planeguard:$(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' charts/planeguard/Chart.yaml)
BUILDER ?= docker

image: ## Build IMAGE with BUILDER (docker, podman or buildah), on BASE_IMAGE if that is set
	$(BUILDER) build --tag $(IMAGE) $(if $(BASE_IMAGE),--build-arg BASE_IMAGE=$(BASE_IMAGE)) .

test-image: install ## Build the image with buildah, and run it as the chart would
	$(MAKE) image BUILDER=buildah
	IMAGE=$(IMAGE) $(BIN)/pytest tests/chart/image_check.py

.tools/bin/promtool: | $(UV)
	hack/fetch-promtool.sh $@

test-alerts: .tools/bin/promtool ## Test the alerts with promtool
	$< test rules tests/chart/alerts.test.yaml

KUBERNETES_VERSIONS ?= 1.29 1.34

test-versions: ## Run the tests on the oldest and the newest supported Kubernetes
	for version in $(KUBERNETES_VERSIONS); do \
		KUBEBUILDER_ASSETS= PLANEGUARD_SANDBOX_VERSION=$$version $(MAKE) test || exit; \
	done

.PHONY: bench-cli top-picture
bench-cli: install ## Time --help and --version
	$(BIN)/python benchmarks/cli.py $(ARGS)

top-picture: install ## Redraw docs/top.svg under a flood (about 1 minute)
	$(BIN)/python benchmarks/top_picture.py docs/top.svg

.PHONY: bench-flood bench-flowcontrol
bench-flood: install ## Flood the API server, without and with an OperatorFlow (about 2 minutes)
	$(BIN)/python benchmarks/flood.py $(ARGS)

bench-flowcontrol: install ## Time repairs, first figures and idle CPU (about 3 minutes)
	$(UV) sync --quiet --locked --inexact --group bench
	$(BIN)/python benchmarks/flowcontrol.py $(ARGS)

# The benchmark runs planeguard as users do: installed from a wheel, with its bytecode.
.PHONY: bench soak
bench: $(UV) ## Time mirroring beside kube-controller-manager (about 40 minutes)
	UV_PROJECT_ENVIRONMENT=.venv-bench $(UV) sync --quiet --locked --no-editable --no-dev \
		--reinstall-package planeguard --extra sandbox --group bench --python .tools/bin/python
	.venv-bench/bin/python -m benchmarks.mirroring $(ARGS)

soak: install ## Run two replicas through ten minutes of churn and faults
	$(BIN)/python -m tests.soak.soak $(ARGS)
