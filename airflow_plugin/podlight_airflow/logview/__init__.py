"""Serves Airflow's log view and REST API from the stores."""
