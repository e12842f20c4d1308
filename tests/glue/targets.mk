# Airflow with the Amazon provider, and moto. They stay out of .venv, which the demo uses.
test-airflows: .tools/airflow/aws/.installed

.tools/airflow/aws/.installed: requirements.txt tests/glue/aws.in | $(VENV)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --constraint requirements.txt \
		-r tests/glue/aws.in -e .
	touch $@
