package cli

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"qalsh/test/rig"
)

// patience is how long a script waits for another process, however loaded the machine.
const patience = time.Minute

// script is the state of one script.
type script struct {
	*testscript.TestScript
	binary  string
	devices map[string]*rig.Device // by their folder
	spawned *exec.Cmd
}

type scriptKey struct{}

func command(run func(*script, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) == 0 {
			ts.Fatalf("this command takes arguments, and no !")
		}
		s := ts.Value(scriptKey{}).(*script)
		s.TestScript = ts
		run(s, args)
	}
}

func (s *script) home() rig.Home { return rig.Home{Binary: s.binary, Dir: s.Getenv("QALSH_HOME")} }

func (s *script) wantStatus(want string, err error) {
	got := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		s.Check(err)
	}
	if strconv.Itoa(got) != want {
		s.Fatalf("exit status %d, want %s", got, want)
	}
}

func status(s *script, args []string) { s.wantStatus(args[0], s.Exec(args[1], args[2:]...)) }

// valueAt follows a path through stdout, which must be exactly one JSON value.
func (s *script) valueAt(path string) (value any) {
	s.Check(json.Unmarshal([]byte(s.ReadFile("stdout")), &value))
	for step := range strings.SplitSeq(path, ".") {
		found := false
		switch container := value.(type) {
		case map[string]any:
			value, found = container[step]
		case []any:
			i, err := strconv.Atoi(step)
			if found = err == nil && i < len(container); found {
				value = container[i]
			}
		}
		if !found {
			s.Fatalf("no %s in the JSON", path)
		}
	}
	return value
}

func checkJSON(s *script, args []string) {
	var want any
	s.Check(json.Unmarshal([]byte(args[1]), &want))
	if got := s.valueAt(args[0]); !reflect.DeepEqual(got, want) {
		s.Fatalf("%s is %#v, want %s", args[0], got, args[1])
	}
}

func keep(s *script, args []string) {
	value := strings.TrimSpace(s.ReadFile("stdout"))
	if len(args) > 1 {
		value, _ = s.valueAt(args[1]).(string)
	}
	if value == "" {
		s.Fatalf("there is no text to keep")
	}
	s.Setenv(args[0], value)
}

func eventually(s *script, args []string) {
	wanted := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if s.Exec(args[1], args[2:]...) == nil && wanted.MatchString(s.ReadFile("stdout")) {
			return
		}
	}
	s.Fatalf("the output never matched")
}

func spawn(s *script, args []string) {
	if s.spawned != nil || args[0] != "qalsh" {
		s.Fatalf("spawn starts one qalsh at a time")
	}
	stdout, err := os.Create(s.MkAbs("spawned.out"))
	s.Check(err)
	defer stdout.Close()
	stderr, err := os.Create(s.MkAbs("spawned.err"))
	s.Check(err)
	defer stderr.Close()
	spawned := s.home().Command(args[1:]...)
	spawned.Dir, spawned.Stdout, spawned.Stderr = s.MkAbs("."), stdout, stderr
	s.Check(spawned.Start())
	s.spawned = spawned
}

func signal(s *script, args []string) {
	s.Check(s.spawned.Process.Signal(map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM}[args[0]]))
}

func reap(s *script, args []string) {
	spawned := s.spawned
	s.spawned = nil
	defer time.AfterFunc(patience, func() { _ = spawned.Process.Kill() }).Stop()
	err := spawned.Wait()
	s.Logf("%s", s.ReadFile("spawned.err"))
	s.wantStatus(args[0], err)
}

func serve(s *script, args []string) {
	folder := s.home().Dir + "/" + args[0]
	device := s.devices[folder]
	if device == nil {
		device = &rig.Device{Home: s.home(), Name: args[0], Address: "127.0.0.1:0"}
	} else {
		s.Check(device.Stop())
	}
	s.Check(device.Start())
	s.devices[folder] = device
	s.Setenv("ADDR", device.Address)
}

func devbox(s *script, args []string) {
	work := s.MkAbs("work")
	s.Check(os.MkdirAll(work, 0o755))
	device, err := s.home().Serve("devbox", "workdir: "+work+"\n"+strings.ReplaceAll(s.ReadFile(args[0]), "$WORK", s.Getenv("WORK")))
	s.Check(err)
	s.devices[s.home().Dir+"/devbox"] = device
	s.Setenv("ADDR", device.Address)
	s.Check(device.Pair(s.home(), "worker", "--credit", "500"))
}

func suspend(s *script, args []string) {
	pid := s.devices[s.home().Dir+"/"+args[0]].PID()
	s.Check(syscall.Kill(pid, syscall.SIGSTOP))
	s.Defer(func() { _ = syscall.Kill(pid, syscall.SIGCONT) }) // stopping it reports a daemon that has gone
}
