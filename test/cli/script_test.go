package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"qalsh/events/identity"
	"qalsh/test/rig"
)

func TestScripts(t *testing.T) {
	binary, err := rig.Build(t.TempDir(), rig.Race)
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+":"+env.Getenv("PATH"))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("QALSH_HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
			s := &script{binary: binary, devices: map[string]*rig.Device{}}
			env.Values[scriptKey{}] = s
			env.Defer(func() {
				if err := s.stopAll(env.WorkDir); err != nil {
					env.T().Fatal(err)
				}
			})
			return tightenModes(env.WorkDir)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": command(status), "json": command(checkJSON), "keep": command(keep), "eventually": command(eventually),
			"spawn": command(spawn), "signal": command(signal), "reap": command(reap),
			"serve": command(serve), "devbox": command(devbox), "suspend": command(suspend),
		},
	})
}

// tightenModes undoes a umask such as 002, since qalsh loads no policy that a group can write.
func tightenModes(work string) error {
	return filepath.WalkDir(work, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}

// stopAll ends what the script started: its program, its served devices, and any daemon that started on demand.
func (s *script) stopAll(work string) (failures error) {
	if s.spawned != nil {
		_ = s.spawned.Process.Kill() // the script has failed already, or did not need its status
		_ = s.spawned.Wait()
	}
	for _, device := range s.devices {
		failures = errors.Join(failures, device.Stop())
	}
	sockets, err := filepath.Glob(identity.Home(filepath.Join(work, "*")).SocketPath("*"))
	for _, socket := range sockets {
		home, rest, _ := strings.Cut(strings.TrimPrefix(socket, work+"/"), "/devices/")
		_, failure := rig.Home{Binary: s.binary, Dir: filepath.Join(work, home)}.Run("device-stop", filepath.Dir(rest))
		failures = errors.Join(failures, failure)
	}
	return errors.Join(failures, err)
}
