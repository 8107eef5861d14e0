from . import connection as connection, embedded as embedded, schedules as schedules, stage_tasks as stage_tasks
from .indexing import index_flow as index_flow
from .maintenance import maintenance_flow as maintenance_flow
from .training import train_flow as train_flow
