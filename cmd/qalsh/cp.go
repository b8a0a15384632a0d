package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
)

func (c *cli) cpCommand() *cobra.Command {
	var r client.Request
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy a file to or from a device, byte for byte",
		Long: `Copy one file of any size. Write the device's side as DEVICE:PATH, and a local name that holds a colon as ./NAME.
DST may be a folder. A new file gets the source's mode, and an existing one keeps its own.
The target changes only once the whole copy has been checked.`,
		Example: `  qalsh cp build.tar.gz devbox:/srv/uploads/
  qalsh cp devbox:/var/log/syslog .`,
		Args: cobra.MatchAll(operands(2, 2), func(_ *cobra.Command, args []string) error {
			if (endOf(args[0]).device == "") == (endOf(args[1]).device == "") {
				return errors.New("exactly one of SRC and DST must be DEVICE:PATH")
			}
			return nil
		}),
		RunE: c.run(func(ctx context.Context, args []string) error {
			from, to := endOf(args[0]), endOf(args[1])
			if from.device == "" {
				return c.upload(ctx, r, from.path, to)
			}
			return c.download(ctx, r, from, to.path)
		}),
	}
	requestFlags(cmd.Flags(), &r)
	timeoutFlag(cmd.Flags(), &r.Action.Timeout)
	chatFlag(cmd.Flags(), &r.Action, chatDirUsage)
	return cmd
}

// copyEnd is one side of a copy. Its device is "" on this machine.
type copyEnd struct{ device, path string }

func endOf(arg string) copyEnd {
	if device, remote, ok := strings.Cut(arg, ":"); ok && identity.CheckName(identity.Device, device) == nil {
		return copyEnd{device, cmp.Or(remote, "~/")}
	}
	return copyEnd{path: arg}
}

func (c *cli) upload(ctx context.Context, r client.Request, from string, to copyEnd) error {
	source, err := os.OpenFile(from, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a FIFO must not wait
	if err != nil {
		return unsent(err)
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return unsent(err)
	}
	if !info.Mode().IsRegular() {
		return unsent(fmt.Errorf("%s is not a regular file: cp moves one file, so pack a folder or save a stream first", from))
	}
	if info.Size() == 0 {
		if n, _ := source.Read(make([]byte, 1)); n > 0 {
			return unsent(fmt.Errorf("%s does not state its size, as files in /proc do not: save it to a file first", from))
		}
	}
	r.Device = to.device
	r.Action.File = &events.FileOp{
		Verb: events.FileUpload, Path: to.path, Name: filepath.Base(from), Size: info.Size(), Mode: int64(info.Mode().Perm()),
	}
	result, err := c.send(ctx, r, func(caller *client.Client, ctx context.Context, r client.Request) (*events.Result, error) {
		bar := newProgressBar()
		defer bar.clear()
		return caller.Upload(ctx, r, source, bar.show)
	})
	if err != nil {
		return err
	}
	return c.showFile(events.FileUpload, result)
}

func (c *cli) download(ctx context.Context, r client.Request, from copyEnd, to string) error {
	landing, err := newLanding(to, path.Base(from.path))
	if err != nil {
		return unsent(err)
	}
	defer landing.discard()
	r.Device, r.Action.File = from.device, &events.FileOp{Verb: events.FileDownload, Path: from.path}
	result, err := c.send(ctx, r, func(caller *client.Client, ctx context.Context, r client.Request) (*events.Result, error) {
		bar := newProgressBar()
		defer bar.clear()
		return caller.Download(ctx, r, landing.draft, bar.show)
	})
	if err != nil {
		return err
	}
	if succeeded(result) {
		if err := landing.keep(ctx, os.FileMode(result.File.Mode)); err != nil {
			return fmt.Errorf("request %s ran, but the copy could not be put at %s: %w", result.ID, landing.target, err)
		}
	}
	return c.showFile(events.FileDownload, result)
}
