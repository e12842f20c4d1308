"""What attempts and Airflow's own pods cost, and the books in which that is kept."""
