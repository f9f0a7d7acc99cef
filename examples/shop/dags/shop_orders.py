"""Loads the day's order snapshot. Airflow's run id becomes the load id of every row."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

PROJECT = Path(__file__).resolve().parents[1]

with DAG(
    "shop_orders",
    schedule="0 3 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
):
    BashOperator(
        task_id="load_orders",
        # A run id is free text, so it travels in the environment and not in the command.
        bash_command='tallystream run --drain orders --load-id="$LOAD_ID"',
        env={"LOAD_ID": "{{ run_id }}"},
        append_env=True,
        cwd=str(PROJECT),
        # A retry is safe: it goes on where the failed attempt stopped, and repeats nothing.
        retries=3,
        retry_delay=timedelta(minutes=5),
    )
