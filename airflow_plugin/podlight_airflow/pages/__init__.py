"""Serves Podlight's pages from Airflow's own web server, behind its login. No task imports this."""
