"""Trains a tiny model with a real framework at its default logging, in the current folder.

    python train_with.py trainer|lightning|keras

The framework's own record of the losses goes to recorded.json, as [[step, loss], ...].
"""

import json
import os
import sys
import time
from pathlib import Path

import torch

torch.manual_seed(0)
X = torch.randn(600, 8)
Y = X @ torch.randn(8, 1)


def trainer():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": torch.nn.functional.mse_loss(super().forward(x), labels)}

    data = [{"x": x, "labels": y} for x, y in zip(X, Y, strict=True)]
    arguments = TrainingArguments("out", max_steps=2000, report_to="tensorboard", use_cpu=True)
    job = Trainer(Model(8, 1), arguments, train_dataset=data)
    job.train()
    job.save_state()
    return [[each["step"], each["loss"]] for each in job.state.log_history if "loss" in each]


def lightning():
    from lightning import LightningModule, Trainer
    from lightning.pytorch.callbacks import TQDMProgressBar
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    losses = []

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch):
            loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
            self.log("train_loss", loss, prog_bar=True)
            losses.append([self.global_step + 1, loss.item()])
            return loss

        def validation_step(self, batch):
            loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
            self.log("val_loss", loss, prog_bar=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, Y), 12)
    # It is the default unless the package rich is installed, whose bar leaves no steps in a file.
    bar = TQDMProgressBar()
    loggers = [TensorBoardLogger("tb"), CSVLogger("csv")]
    Trainer(max_epochs=3, callbacks=[bar], logger=loggers).fit(Model(), batches, batches)
    return losses


def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    from keras import Input, Sequential, callbacks, layers

    model = Sequential([Input((8,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    slowly = callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: time.sleep(0.01))
    recorders = [callbacks.CSVLogger("log.csv"), slowly]
    history = model.fit(X.numpy(), Y.numpy(), epochs=6, validation_split=0.2, callbacks=recorders)
    return list(enumerate(history.history["loss"], 1))


if __name__ == "__main__":
    Path("recorded.json").write_text(json.dumps(globals()[sys.argv[1]]()))
