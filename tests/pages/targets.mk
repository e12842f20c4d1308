# The pages are opened in these two, each with the FAB auth manager.
test-browser: .tools/airflow/2.11/.installed .tools/airflow/3.4/.installed
