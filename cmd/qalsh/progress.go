package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	progressEvery = 100 * time.Millisecond
	progressWidth = 24
	eraseLine     = "\r\x1b[K"
)

// progressBar draws a task's progress on standard error, if that is a terminal.
type progressBar struct {
	mu           sync.Mutex
	visible      bool
	began, drawn time.Time
}

func newProgressBar() *progressBar { return &progressBar{visible: isTerminal(os.Stderr)} }

func (b *progressBar) show(done, total int64) {
	const megabyte = 1e6
	b.draw(done, total, func(seconds float64) string {
		amount := fmt.Sprintf("%.1f of %.1f MB", float64(done)/megabyte, float64(total)/megabyte)
		if seconds > 0 {
			amount += fmt.Sprintf("  %.1f MB/s", float64(done)/megabyte/seconds)
		}
		return amount
	})
}

// draw ends the bar with a caption, which is given the seconds since the first.
func (b *progressBar) draw(done, total int64, caption func(seconds float64) string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if !b.visible || total <= 0 || now.Sub(b.drawn) < progressEvery {
		return
	}
	if b.drawn = now; b.began.IsZero() {
		b.began = now
	}
	share := min(max(float64(done)/float64(total), 0), 1)
	fmt.Fprintf(os.Stderr, "%s[%-*s] %3.0f%%  %s",
		eraseLine, progressWidth, strings.Repeat("=", int(share*progressWidth)), share*100, caption(now.Sub(b.began).Seconds()))
}

// erase removes the bar until it is next drawn.
func (b *progressBar) erase() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.drawn.IsZero() {
		fmt.Fprint(os.Stderr, eraseLine)
	}
}

// clear removes the bar for good.
func (b *progressBar) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.visible = false; !b.drawn.IsZero() {
		fmt.Fprint(os.Stderr, eraseLine)
	}
}
