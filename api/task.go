package api

const (
	// TaskWindow is the most bytes of one of a task's streams that may be on their way
	// and not yet taken. It is below HTTP/2's windows, so a stalled task holds up no other call.
	TaskWindow = 512 << 10
	// TaskChunk is the most bytes of a stream in one message.
	TaskChunk = 64 << 10
	// TaskPatience is how long a task and its client wait for each other while a daemon between them is away.
	TaskPatience = MaxRetry
)
