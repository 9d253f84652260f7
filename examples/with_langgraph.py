"""A LangGraph agent whose thread is a turnkeep session. The model is scripted, so it runs offline."""

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import turnkeep
from turnkeep.integrations.langgraph import TurnkeepSaver, repaired, wrap_tool_call


def weather(city: str) -> str:
    """Today's weather."""
    return f"{city}: sunny"


call = {"name": "weather", "args": {"city": "Oslo"}, "id": "call_1"}
model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=[call]), "It is sunny in Oslo."]))

builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(repaired(state["messages"]))]})
builder.add_node("tools", ToolNode([weather], wrap_tool_call=wrap_tool_call))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")

with turnkeep.open("agent.db") as store:
    saver = TurnkeepSaver(store)
    graph = builder.compile(checkpointer=saver)
    with saver.run("weather-langgraph") as config:
        state = graph.invoke({"messages": ["What is the weather in Oslo?"]}, config)
    print(state["messages"][-1].text)
