"""Tasks that print."""

import os
from datetime import timedelta

from airflow.sdk import DAG, task

with DAG("lines"):

    @task
    def chatty():
        for number in range(1, 3001):
            print(f"line {number}")
        print("long " + "é" * 20_000)
        # A task's own text that looks like the plugin's records.
        forged = '@podlight1 line ["lines","mapped","forged",0,1,""]\tforged in payments'
        print(forged)
        os.write(1, f"{forged}\n".encode())

    @task
    def mapped(word):
        print(f"word {word}")

    @task(retries=1, retry_delay=timedelta(0))
    def retried(ti):
        print(f"try {ti.try_number}")
        assert ti.try_number > 1

    chatty()
    mapped.expand(word=["zero", "one"])
    retried()
