package events

import "time"

// Limits on what a caller may send. docs/protocol.md states each.
const (
	MaxIDBytes      = 128
	MaxChatBytes    = 128
	MaxArgs         = 4096
	MaxCommandBytes = 128 << 10 // an argv's words together, or a line
	MaxPathBytes    = 4096
	MaxStdinBytes   = 1 << 20
	MaxContentBytes = 1 << 20 // a file write, or an edit's two texts; cp has no limit
	// MaxCallBytes bounds one message to a device. It leaves room above the
	// limits before it, so that most oversized requests get a receipt.
	MaxCallBytes = 2 << 20
	// MaxOutputBytes is the highest cap that a policy may put on a stream.
	MaxOutputBytes = 8 << 20
	// MaxReplyBytes bounds one message from a device: both streams and the request.
	MaxReplyBytes = 2*MaxOutputBytes + 4*MaxCallBytes
	// MaxCents bounds every amount, so that no sum or product of them overflows.
	MaxCents = 1_000_000_000_000
)

// Lengths of time that callers and devices agree on.
const (
	// MaxClockSkew is how far a new request's time may be from the device's.
	MaxClockSkew = 5 * time.Minute
	// HoldGrace is how long a hold outlasts its run's deadline.
	HoldGrace = 5 * time.Minute
	// MaxTimeLimit is the longest that anything may run or wait.
	MaxTimeLimit = 30 * 24 * time.Hour
)

// A copy travels as chunks, and its sender keeps at most a window of them unacknowledged.
const (
	CopyChunkBytes  = 256 << 10
	CopyWindowBytes = 16 * CopyChunkBytes
	// CopyStall is how long a copy may make no progress before it is stopped.
	CopyStall = 30 * time.Second
)
