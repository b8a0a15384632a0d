package bus

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
)

// natsLog passes the server's messages on, and keeps the first fatal one, which
// is the only sign that the server has failed to start.
type natsLog struct {
	to    *slog.Logger
	fatal atomic.Pointer[string]
}

func (l *natsLog) Tracef(string, ...any)           {}
func (l *natsLog) Debugf(string, ...any)           {}
func (l *natsLog) Noticef(format string, v ...any) { l.write(slog.LevelDebug, format, v) }
func (l *natsLog) Warnf(format string, v ...any)   { l.write(slog.LevelWarn, format, v) }
func (l *natsLog) Errorf(format string, v ...any)  { l.write(slog.LevelError, format, v) }

func (l *natsLog) Fatalf(format string, v ...any) {
	message := fmt.Sprintf(format, v...)
	l.fatal.CompareAndSwap(nil, &message)
	l.write(slog.LevelError, format, v)
}

func (l *natsLog) write(level slog.Level, format string, v []any) {
	message := fmt.Sprintf(format, v...)
	// These are about one connection: a stranger could fill the disk with them.
	if strings.Contains(message, " - cid:") || strings.Contains(message, " - wid:") || strings.Contains(message, "websocket") && !strings.Contains(message, "listen") {
		level = slog.LevelDebug
	}
	l.to.Log(context.Background(), level, "nats", "message", message)
}
