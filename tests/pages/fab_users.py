"""Run by an Airflow's own Python: adds an admin, and a user of one DAG with and without logs."""

from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

ONE_DAG = ["Website", "DAG:reports", "DAG Runs", "Task Instances"]

if __name__ == "__main__":
    with get_application_builder() as builder:
        manager = builder.sm
        roles = {"admin": manager.add_role("Admin")}
        for name, resources in (("limited", [*ONE_DAG, "Task Logs"]), ("no_logs", ONE_DAG)):
            roles[name] = manager.add_role(name)
            for resource in resources:
                permission = manager.create_permission("can_read", resource)
                manager.add_permission_to_role(roles[name], permission)
        for name, role in roles.items():
            assert manager.add_user(name, name, name, f"{name}@example.com", role, password=name)
