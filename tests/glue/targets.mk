# Airflow with the Amazon provider, and moto. They stay out of .venv, which the demo uses.
test-airflows: .tools/airflow/aws/.installed

# aiobotocore, which the triggerer needs, takes older versions of boto3 and others than our pins.
.tools/airflow/aws/.installed: requirements.txt tests/glue/aws.in | $(VENV)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	grep '^apache-airflow' requirements.txt > $(@D)/constraints.txt
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --constraint $(@D)/constraints.txt \
		-r tests/glue/aws.in -e .
	touch $@
