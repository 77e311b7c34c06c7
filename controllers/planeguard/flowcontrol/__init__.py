"""FlowSchemas and priority levels for operators, and their headroom."""
