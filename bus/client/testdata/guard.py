import json, re, sys

for line in sys.stdin:
    question = json.loads(line)
    answer = {"seq": question["seq"]}
    if question["hook"] == "sshConnectionOpening" and question.get("chat"):
        answer["setup"] = "export NO_COLOR=1"
    elif question["hook"] == "sshCommandSending":
        if question["action"].get("file", {}).get("path", "").endswith(".env"):
            answer["refuse"] = "files named .env are private"
    elif question["hook"] == "sshCommandCompleted":
        for stream in "stdout", "stderr":
            answer[stream] = re.sub(r"[\w.]+@[\w.]+", "[address]", question["result"][stream])
    print(json.dumps(answer), flush=True)
