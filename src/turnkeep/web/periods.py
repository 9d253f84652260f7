"""The filter by time that the list, the search and the charts share."""

from datetime import date, datetime, time, timedelta

from turnkeep.web.visit import Visit

PERIODS = {"": "Any time", "1": "Today", "7": "Last 7 days", "30": "Last 30 days", "365": "Last year"}


def chosen_start(visit: Visit) -> datetime | None:
    """Local midnight on the first of the `days`."""
    days = visit.choice("days", PERIODS, "")
    return datetime.combine(date.today() - timedelta(int(days) - 1), time()).astimezone() if days else None
