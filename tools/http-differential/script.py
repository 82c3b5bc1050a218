"""The requests, in order. They change only things whose names start with `differential-`, and then remove them."""

from typing import NamedTuple


class Step(NamedTuple):
    """One request, and the fields that tools read from its reply, as dotted paths that pass through arrays."""

    method: str
    path: str
    body: object = None
    equal: str = ""
    """Fields that must have the same value."""
    alike: str = ""
    """Fields that must have the same JSON type."""
    as_user: bool = False
    """It is sent as the user whom the script creates."""


V, USER, PASSWORD = "differential-vhost", "differential-user", "differential-password"
COUNTS = "messages messages_ready messages_unacknowledged consumers"
QUEUE = f"name vhost type durable auto_delete exclusive arguments state policy effective_policy_definition {COUNTS}"
RATES = "message_stats.publish_details.rate message_stats.deliver_get_details.rate"
PAGE = "page page_count page_size item_count filtered_count total_count"
EXCHANGE = "name vhost type durable auto_delete internal arguments policy"
BINDING = "source vhost destination destination_type routing_key arguments"
POLICY = "vhost name pattern apply-to priority definition"
PERMISSION = "user vhost exchange configure write read"
MESSAGE = "payload payload_bytes payload_encoding exchange routing_key redelivered message_count properties"
OVERVIEW = (
    "management_version rabbitmq_version erlang_version erlang_full_version product_name product_version cluster_name "
    "node statistics_db_event_queue exchange_types.name contexts.node listeners.node listeners.protocol listeners.port "
    "listeners.ip_address object_totals.queues object_totals.exchanges object_totals.connections "
    "object_totals.channels object_totals.consumers queue_totals.messages queue_totals.messages_details.rate "
    "churn_rates.queue_declared churn_rates.connection_created message_stats.publish"
)
NODE = (
    "name running uptime os_pid processors run_queue proc_total fd_used fd_total mem_used mem_limit mem_alarm "
    "disk_free disk_free_limit disk_free_alarm rates_mode enabled_plugins being_drained partitions type"
)
PUBLISH = {"routing_key": "a.b", "payload": "héllo", "payload_encoding": "string", "properties": {"priority": 1}}
PROPERTIES = {"delivery_mode": 2, "timestamp": 5, "type": "t", "headers": {"n": 1, "list": [1.5, "x", {"y": True}]}}
GET = {"count": 5, "ackmode": "ack_requeue_true", "encoding": "auto"}
LIMIT = {"pattern": "^jobs$", "definition": {"max-length": 90}, "apply-to": "queues", "priority": 2}
READER = {"configure": "", "write": "", "read": "^jobs$"}

SCRIPT = [
    Step("GET", "whoami", equal="name tags"),
    Step("GET", "no-such-route"),
    Step("POST", "overview"),
    Step("PUT", f"vhosts/{V}", {"description": "d", "tags": "a, b", "default_queue_type": "classic"}),
    Step("GET", f"vhosts/{V}", equal="name description tags tracing default_queue_type metadata.description"),
    Step("PUT", f"vhost-limits/{V}/max-queues", {"value": 10}),
    Step("PUT", f"vhost-limits/{V}/max-nonsense", {"value": 10}),
    Step("GET", f"vhost-limits/{V}", equal="vhost value"),
    Step("GET", f"parameters/vhost-limits/{V}", equal="vhost component name value"),
    Step("PUT", f"users/{USER}", {"password": PASSWORD}),
    Step("PUT", f"users/{USER}", {"password": PASSWORD, "password_hash": "YQ==", "tags": ""}),
    Step("PUT", f"users/{USER}", {"password": PASSWORD, "tags": "management"}),
    Step("PUT", f"users/{USER}", {"password": PASSWORD, "tags": ["management", "own"]}),
    Step("PUT", f"user-limits/{USER}/max-channels", {"value": 7}),
    Step("GET", f"user-limits/{USER}", equal="user value"),
    Step("GET", f"users/{USER}", equal="name tags limits", alike="password_hash hashing_algorithm"),
    Step("GET", f"queues/{V}", as_user=True),
    Step("PUT", f"permissions/{V}/{USER}", READER | {"read": "("}),
    Step("PUT", f"permissions/{V}/differential-nobody", READER),
    Step("PUT", f"permissions/{V}/{USER}", READER),
    Step("PUT", f"permissions/{V}/{USER}", READER),
    Step("GET", f"permissions/{V}/{USER}", equal=PERMISSION),
    Step("GET", f"users/{USER}/permissions", equal=PERMISSION),
    Step("GET", f"topic-permissions/{V}/{USER}"),
    Step("PUT", f"topic-permissions/{V}/{USER}", {"exchange": "events", "write": "^a", "read": ".*"}),
    Step("GET", f"topic-permissions/{V}/{USER}", equal=PERMISSION),
    Step("PUT", f"policies/{V}/p", LIMIT | {"definition": {"nonsense": 1}}),
    Step("PUT", f"policies/{V}/p", LIMIT),
    Step("GET", f"policies/{V}/p", equal=POLICY),
    Step("PUT", f"operator-policies/{V}/o", LIMIT | {"definition": {"max-length": 80}}),
    Step("GET", f"operator-policies/{V}", equal=POLICY),
    Step("PUT", "global-parameters/differential-parameter", {"value": {"a": [1]}}),
    Step("GET", "global-parameters/differential-parameter", equal="name value"),
    Step("DELETE", "global-parameters/differential-parameter"),
    Step("PUT", f"exchanges/{V}/events", {"type": "topic", "durable": "true", "arguments": {"own": 1}}),
    Step("PUT", f"exchanges/{V}/events", {"type": "direct", "durable": True}, equal="reason"),
    Step("PUT", f"exchanges/{V}/odd", {"type": "nonsense"}, equal="reason"),
    Step("PUT", f"exchanges/{V}/amq.mine", {"type": "direct"}),
    Step("GET", f"exchanges/{V}/events", equal=EXCHANGE),
    Step("GET", f"exchanges/{V}/amq.default", equal=EXCHANGE),
    Step("GET", f"exchanges/{V}?page=1&name=EVENT", equal="filtered_count items.name"),
    Step("PUT", f"queues/{V}/jobs", {"durable": True, "arguments": {"x-max-priority": 3}}),
    Step("PUT", f"queues/{V}/jobs", {"durable": True, "arguments": {"x-max-priority": 3}}),
    Step("PUT", f"queues/{V}/jobs", {"durable": False}, equal="reason"),
    Step("PUT", f"queues/{V}/a%2Fb%20%C3%A9", {"durable": True, "arguments": {"x-queue-type": "quorum"}}),
    Step("PUT", f"queues/{V}/odd", {"arguments": {"own": None}}, equal="reason"),
    Step("PUT", f"queues/{V}/odd", [1]),
    Step("PUT", "queues/differential-nowhere/q", {}, equal="reason"),
    Step("GET", "queues/differential-nowhere"),
    Step("GET", f"queues/{V}/absent"),
    Step("POST", f"bindings/{V}/e/events/q/jobs", {"routing_key": "a.# ~_/é-%"}, equal="@location"),
    Step("POST", f"bindings/{V}/e/events/q/jobs", {"routing_key": "a.*"}, equal="@location"),
    Step("POST", f"bindings/{V}/e/events/e/amq.direct", {}, equal="@location"),
    Step("POST", f"bindings/{V}/e/events/q/absent", {}, equal="reason"),
    Step("GET", f"bindings/{V}", equal=f"{BINDING} properties_key"),
    Step("DELETE", f"bindings/{V}/e/events/e/amq.direct/~"),
    Step("DELETE", f"bindings/{V}/e/events/e/amq.direct/~"),
    Step("POST", f"bindings/{V}/e/events/q/jobs", {"routing_key": "k", "arguments": {"a": 1}}, equal="@location"),
    Step("GET", f"bindings/{V}/e/events/q/jobs", equal=f"{BINDING} properties_key"),
    Step("GET", f"queues/{V}/jobs/bindings", equal=BINDING),
    Step("GET", f"exchanges/{V}/events/bindings/source", equal=BINDING),
    Step("POST", f"exchanges/{V}/events/publish", PUBLISH, equal="routed"),
    Step("POST", f"exchanges/{V}/events/publish", PUBLISH | {"routing_key": "none"}, equal="routed"),
    Step("POST", f"exchanges/{V}//publish", PUBLISH | {"routing_key": "none"}, equal="routed"),
    Step("POST", f"exchanges/{V}/events/publish", PUBLISH | {"properties": {"user_id": "other"}}, equal="reason"),
    Step("POST", f"exchanges/{V}/events/publish", PUBLISH | {"payload_encoding": "nonsense"}),
    Step("POST", f"exchanges/{V}/absent/publish", PUBLISH, equal="reason"),
    Step(
        "POST",
        f"exchanges/{V}/amq.default/publish",
        {"routing_key": "jobs", "payload": "/wA=", "payload_encoding": "base64", "properties": PROPERTIES},
    ),
    Step("POST", f"queues/{V}/jobs/get", GET, equal=MESSAGE),
    Step("POST", f"queues/{V}/jobs/get", GET | {"count": "1", "truncate": 2}, equal=MESSAGE, as_user=True),
    Step("POST", f"queues/{V}/jobs/get", GET | {"ackmode": "nonsense"}),
    Step("POST", f"queues/{V}/absent/get", GET, equal="reason"),
    Step("POST", f"exchanges/{V}/events/publish", PUBLISH, equal="reason", as_user=True),
    Step("DELETE", f"queues/{V}/jobs", as_user=True),
    Step("GET", "nodes", equal="reason", as_user=True),
    Step("GET", "users", equal="reason", as_user=True),
    Step("GET", "vhosts", equal="name", as_user=True),
    Step("GET", f"queues/{V}/jobs", equal=f"{QUEUE} operator_policy consumer_details", alike=f"node {RATES}"),
    Step("GET", f"queues/{V}/a%2Fb%20%C3%A9", equal=QUEUE, alike="leader members online"),
    Step(
        "GET",
        f"queues/{V}?page=1&use_regex=true&pagination=false&name=%5Ejo&page_size=100",
        equal=f"{PAGE} items.name items.messages items.messages_ready items.messages_unacknowledged",
        alike=" ".join(f"items.{rate}" for rate in RATES.split()),
    ),
    Step("GET", f"queues/{V}?sort=messages&sort_reverse=true&columns=name,messages", equal="name messages vhost"),
    Step("GET", f"queues/{V}?page=2", equal="reason"),
    Step("GET", f"queues/{V}?page=1&page_size=501", equal="reason"),
    Step("GET", f"vhosts/{V}", equal="messages messages_ready messages_unacknowledged"),
    Step("GET", "overview", alike=OVERVIEW),
    Step("GET", "nodes", alike=NODE),
    Step("GET", "cluster-name/", alike="name"),
    Step("GET", "feature-flags", alike="name state desc doc_url stability provided_by"),
    Step("GET", f"aliveness-test/{V}", equal="status"),
    Step("GET", "health/checks/alarms", equal="status"),
    Step("GET", "health/checks/port-listener/1", equal="status reason missing"),
    Step("GET", "health/checks/protocol-listener/mqtt", equal="status reason missing"),
    Step("DELETE", f"queues/{V}/jobs?if-empty=true", equal="reason"),
    Step("DELETE", f"queues/{V}/jobs/contents"),
    Step("DELETE", f"queues/{V}/jobs?if-empty=true"),
    Step("DELETE", f"queues/{V}/jobs"),
    Step("DELETE", f"topic-permissions/{V}/{USER}"),
    Step("DELETE", f"exchanges/{V}/events?if-unused=true"),
    Step("DELETE", f"exchanges/{V}/events"),
    Step("DELETE", f"permissions/{V}/{USER}"),
    Step("DELETE", f"policies/{V}/p"),
    Step("DELETE", f"policies/{V}/p"),
    Step("DELETE", f"vhost-limits/{V}/max-queues"),
    Step("POST", "users/bulk-delete", {"users": [USER, "differential-nobody"]}),
    Step("DELETE", f"users/{USER}"),
    Step("DELETE", f"vhosts/{V}"),
    Step("DELETE", f"vhosts/{V}"),
]
