package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
)

// maxAnswerBytes bounds what is read of an answer to a question.
const maxAnswerBytes = 256

// await lets Ctrl-C end a read that nothing can cancel. The process exits soon after.
func await[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var (
		value, zero T
		done        = make(chan error, 1)
	)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

// readInput reads a file, or standard input for "-". It stops at the first byte past the limit.
func readInput(ctx context.Context, path string, limit int64, instead string) ([]byte, error) {
	return useInput(ctx, path, func(source io.Reader, name string) ([]byte, error) { return readUpTo(source, name, limit, instead) })
}

// useInput opens a file, or takes standard input for "-".
func useInput[T any](ctx context.Context, path string, read func(source io.Reader, name string) (T, error)) (T, error) {
	return await(ctx, func() (none T, _ error) {
		if path == "-" {
			return read(os.Stdin, "standard input")
		}
		file, err := os.Open(path)
		if err != nil {
			return none, err
		}
		defer file.Close()
		return read(file, path)
	})
}

func readUpTo(source io.Reader, name string, limit int64, instead string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(source, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d bytes: %s", name, limit, instead)
	}
	return data, err
}

// askYes puts a question at the terminal. Without one it reads standard input, if that is free.
func (c *cli) askYes(ctx context.Context, question string, stdinFree bool) bool {
	from, to := os.Stdin, os.Stderr
	if terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil {
		defer terminal.Close()
		from, to = terminal, terminal
	} else if !stdinFree {
		c.say("%s There is no terminal to ask at, and --stdin has taken standard input", question)
		return false
	}
	fmt.Fprintf(to, "qalsh: %s [y/N] ", question)
	answer, err := await(ctx, func() (string, error) {
		return bufio.NewReader(io.LimitReader(from, maxAnswerBytes)).ReadString('\n')
	})
	if err != nil || to == os.Stderr {
		fmt.Fprintln(to) // no terminal has echoed the end of the line
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
